"""All actual causes of a unanimous vote, beside actualcauses. Calls alternate between a vote won and a vote lost."""

import itertools

from benchmarks.rows import Limit, Ratio, Row, Suite


def with_butfor(clock, voters):
    import butfor as bf

    names = [f"v{number}" for number in range(voters)]

    @bf.model
    def election():
        votes = [bf.sample(name, bf.Bernoulli(0.5)) for name in names]
        bf.define("won", int(sum(votes) > voters // 2))

    def search(vote):
        found = election.given(dict.fromkeys(names, vote)).actual_causes({"won": vote})
        return [frozenset(one.cause) for one in found]

    searching(clock, names, search)


def with_actualcauses(clock, voters):
    """Of its two exact searches, on a plain or a vectorised model, the full beam on the plain one is the quickest."""
    from actualcauses import SCM, SystemModel

    names = [f"v{number}" for number in range(voters)]

    class Election(SystemModel):
        def __call__(self, u, e=()):
            forced = dict(e)
            votes = [forced.get(name, vote) for name, vote in zip(names, u, strict=True)]
            return [*votes, int(sum(votes) > voters // 2)]

    def search(vote):
        system = Election(phi=lambda state: int(state[-1] == vote), psi=sum)
        graph = {name: [] for name in names} | {"won": names}
        model = SCM(V=[*names, "won"], U=names, D=(0, 1), u=[vote] * voters, model=system, dag=graph)
        model.find_causes(beam_size=-1, max_steps=-1)
        return [frozenset(cause) for cause in model.causes]

    searching(clock, names, search)


def searching(clock, names, search):
    for turn in clock:
        with clock:
            causes = search(1 - turn % 2)
        majorities = set(map(frozenset, itertools.combinations(names, len(names) // 2 + 1)))
        assert len(causes) == len(majorities) and set(causes) == majorities


SUITE = Suite(
    "Actual causes",
    [
        Row(
            "causes.11",
            "all 462 of a unanimous vote of 11",
            with_butfor,
            (11,),
            {"actualcauses": with_actualcauses},
            [Ratio("warm", 100)],
        ),
        Row("causes.21", "all 352,716 of a vote of 21", with_butfor, (21,), goals=[Limit("first", 30)], calls=1),
    ],
)
