"""The kinds of problem. Each writes a model, its evidence and some questions, and tells the oracle their structure."""

import itertools
import random
from dataclasses import replace

import numpy as np

from hunt.hard.drafts import ANY, NOISES, POSITIVE, REAL, Draft, UnfitError, short
from hunt.hard.laws import Branch, Law, standard
from hunt.hard.models import Question
from hunt.hard.oracle import Plus

CAUSES = "xyuv"  # questions name only the first two
DIRECT = ("equal", "equal", "beyond", "within")
CANDIDATES = 6


def term(weight, name):
    return name if weight == 1 else f"{weight} * {name}"


def is_positive(draft, names):
    return all(draft.model[name].base.low >= 0 for name in names)


def total(draft):
    """Two to four causes of one sum."""
    rng, manner = draft.rng, draft.manner(*DIRECT, "read", "read")
    names = CAUSES[: rng.choice([2, 2, 2, 3, 3, 4])]
    families, is_weighted = rng.choice([POSITIVE, POSITIVE, REAL, ANY]), rng.random() < 0.4
    weights = [short(draft.between(0.2, 5), 2) if is_weighted else 1 for _ in names]
    weights[0] *= -1 if is_weighted and rng.random() < 0.3 else 1
    for name, weight in zip(names, weights, strict=True):
        draft.cause(name, families if name in "xy" else [one for one in families if one != "Uniform"], weight)
    terms = list(map(term, weights, names))
    draft.model["total"], draft.axes = " + ".join(terms), ("x", "y")
    rest = [draft.model[name].times(weight) for name, weight in zip(names[2:], weights[2:], strict=True)]
    if manner != "read":
        draft.see("total", manner)
    elif rest:
        draft.read("total", ["reading"])
        rest.append(replace(draft.model["reading"], loc=0))
    else:
        draft.read("total", is_positive=is_positive(draft, names) and weights[0] > 0)
    (seen,) = draft.rows[0]
    if rest:
        laws = {seen: Plus(" + ".join(terms[:2]), tuple(rest))}
        draft.cases = lambda facts: [draft.case(facts, **laws)]
    elif manner == "equal":
        laws = {"total": Plus(terms[0], (draft.model["y"].times(weights[1]),))}
        laws["y"], draft.axes = f"(total - {terms[0]}) / {weights[1]}", ("x",)
        draft.cases = lambda facts: [draft.case(facts, **laws)]
    draft.ask_about("x", "y")
    if draft.is_known(seen) and seen in ("total", "reading"):
        draft.ask_had("x", seen)
    elif not rest:
        draft.ask_had("x", "total")


def product(draft):
    """Two or three causes of one product."""
    manner = draft.manner(*DIRECT, "read", "read")
    names = CAUSES[: 2 if manner == "read" else draft.rng.choice([2, 2, 3])]
    draft.is_tuned = False
    for name in names:
        may_be_signed = name == names[-1] or (len(names) == 2 and manner != "equal")
        draft.cause(name, ANY if may_be_signed else POSITIVE)
    draft.model["total"], draft.axes, draft.kinks = " * ".join(names), ("x", "y"), ("x",)
    if manner == "read":
        draft.read("total", is_positive=is_positive(draft, names))
    else:
        draft.see("total", manner)
    if len(names) == 3 or manner == "equal":
        last, others = draft.model[names[-1]], " * ".join(names[:-1])
        laws = {"total": Law(last.base, f"{last.loc} * {others}", f"{last.scale} * {others}")}
        laws[names[-1]], draft.axes = f"total / ({others})", tuple(names[:-1])
        draft.cases = lambda facts: [draft.case(facts, **laws)]
    draft.ask_about("x", "y")
    if len(names) == 2 or manner == "equal":
        draft.ask_had("x", "total")


def maximum(draft):
    """The greatest of two to four causes."""
    manner, draft.side = draft.manner(*DIRECT, "read", "read"), 1
    names = CAUSES[: 2 if manner == "read" else draft.rng.choice([2, 3, 4])]
    for name in names:
        draft.cause(name, [one for one in ANY if one != "Uniform"])
    draft.model["worst"], draft.axes = f"max({', '.join(names)})", ("x", "y")

    def by_first_in_range(facts):
        low, high = facts["worst"]
        for first in names:
            ranges = {name: (-np.inf, low if names.index(name) < names.index(first) else high) for name in names}
            ranges = {name: ends for name, ends in ranges.items() if ends[1] < np.inf} | {first: (low, high)}
            yield replace(draft.case(ranges), axes=tuple(name for name in "xy" if name != first or low < high))

    def by_greater(facts):
        for name, gap in [("x", (0, np.inf)), ("y", (-np.inf, 0))]:
            ((seen, _),) = facts.items()
            law = draft.model[seen]
            ((key, text),) = [(key, text) for key, text in vars(law).items() if isinstance(text, str)]
            yield draft.case(
                facts | {"gap": gap}, gap="x - y", **{seen: replace(law, **{key: text.replace("worst", name)})}
            )

    if manner == "read":
        draft.read("worst", is_positive=is_positive(draft, names))
        draft.cases = lambda facts: list(by_greater(facts))
    else:
        draft.see("worst", manner)
        draft.cases = lambda facts: list(by_first_in_range(facts))
    draft.ask_about("x", "y")
    if len(names) == 2:
        draft.kinks = (f"y - {draft.ask_had('x', 'worst', may_scale=False)}",)


def ask_had_of_reading(draft, name, may_scale=True):
    if draft.is_known("reading"):
        draft.ask_had(name, "reading", may_scale)


def conflict(draft):
    """One cause, whose prior is at odds with a reading."""
    draft.cause("x")
    draft.axes = ("x",)
    draft.read("x", is_positive=is_positive(draft, "x"))
    draft.ask_about("x")
    draft.ask_about("x")
    ask_had_of_reading(draft, "x")


def readings(draft):
    """Two to four readings of one cause, which disagree."""
    rng, prior = draft.rng, draft.cause("x", REAL)
    draft.axes, draft.stretch = ("x",), 2.5
    width = prior.scale * draft.between(0.02, 1)
    names = [f"r{k}" for k in range(rng.choice([2, 2, 3, 4]))]
    for name in names:
        draft.model[name] = Law(draft.base(NOISES), "x", short(width * draft.between(0.6, 1.6)))
    far = [draft.model[name] for name in names[1::2]]  # a second camp, whose errors together are that surprising
    reach = min(law.scale * law.base.quantile(draft.score / len(far) ** 0.5) for law in far)
    for _ in range(rng.choice([2, 3]) if draft.has_rows else 1):
        first, gap = draft.level("x", rng.uniform(-2, 2)), draft.side * reach * rng.uniform(0.9, 1.4)
        values = [short(first + k % 2 * gap + rng.gauss(0, width), 8) for k in range(len(names))]
        draft.rows.append({name: (value, value) for name, value in zip(names, values, strict=True)})
    middle = short((draft.rows[0]["r0"][0] + draft.rows[0]["r1"][0]) / 2, 5)
    for level in (middle, draft.rows[0]["r0"][0], draft.rows[0]["r1"][0]):
        draft.questions.append(Question(f"x > {level}", (f"x - {level}",), is_event=True))
    draft.questions += [Question("x"), Question(f"abs(x - {middle})", (f"x - {middle}",))]
    draft.ask_had("x", "r1")


def signal(draft):
    """One cause, or the sum of two."""
    draft.axes = tuple(CAUSES[: draft.rng.choice([1, 1, 2])])
    for name in draft.axes:
        if name not in draft.model:
            draft.cause(name)
    draft.model["signal"] = " + ".join(draft.axes)


def glitch(draft):
    """A sensor that now and then gives nonsense."""
    draft.needs_variance = True
    signal(draft)
    noise = draft.noise("signal", ["Normal", "Normal", "Laplace", "Logistic"])
    draft.model["reading"] = sound = replace(noise, loc="signal")
    reach = abs(draft.level("reading", draft.side * max(draft.score, 2)) - draft.level("signal", 0))
    base = draft.rng.choice([noise.base, noise.base, standard("Cauchy"), standard("StudentT", 3)])
    wild = Law(base, draft.rng.choice(["signal", 0]), short(reach * draft.between(0.3, 3)))
    draft.see("reading", draft.manner("equal", "equal", "equal", "beyond"))
    del draft.model["reading"]
    draft.model |= {"glitch": draft.rarity(), "reading": Branch("glitch", None, wild, sound)}
    draft.ask_about(*draft.axes)
    draft.questions += [Question("glitch", is_event=True)] * 3
    if draft.is_known("reading") and base is noise.base:
        draft.questions += [Question("reading", action=("glitch", 0))] * 2


def regime(draft):
    """A rare regime, in which a cause has another prior."""
    draft.needs_variance, draft.model["rare"] = True, draft.rarity()
    usual = draft.cause("x")
    base = usual.base if draft.rng.random() < 0.6 else draft.base(ANY)
    scale = short(draft.reach * draft.between(0.1, 1) / base.spread)
    loc = short(draft.side * draft.reach * draft.rng.random()) if base.name in REAL else 0
    signal(draft)
    if len(draft.axes) == 2 and not draft.has_rows and draft.rng.random() < 0.5:
        draft.see("signal", draft.manner("beyond", "within"))
    else:
        draft.read("signal")
    draft.model["x"] = Branch("rare", None, Law(base, loc, scale), usual)
    draft.ask_about(*draft.axes)
    draft.questions += [Question("rare", is_event=True)] * 3
    if base is usual.base:
        draft.questions += [Question("signal", action=("rare", 0))] * 2


def branch(draft):
    """An effect whose mechanism changes where its cause passes a level."""
    draft.needs_variance, draft.axes = True, ("x", "y")
    draft.cause("x", [one for one in ANY if one != "Uniform"])
    level = draft.level("x", max(draft.score - draft.rng.uniform(0, 1.2), 0.5))
    draft.reach = None
    usual = draft.cause("y", REAL)
    slope = short(draft.side * draft.reach * draft.rng.uniform(0.4, 1.2) / level)
    steep = Law(usual.base, f"{slope} * x", short(usual.scale * draft.between(0.3, 3)))
    if draft.rng.random() < 0.5:
        draft.axes = ("x",)
        draft.see("y", draft.manner(*DIRECT))
    else:
        draft.read("y")
    draft.model["y"] = Branch("x", level, steep, usual)
    draft.ask_about(*draft.axes)
    draft.questions += [Question(f"x > {level}", is_event=True)] * 3
    if "y" in draft.axes or draft.is_known("y"):
        draft.ask_had("x", "y", may_scale=False)


def scale(draft):
    """A reading that is far out because its centre is, or because its latent scale is large."""
    rng, base = draft.rng, draft.base(NOISES)
    draft.is_alike = False
    spread = draft.cause("s", POSITIVE)
    shape = rng.choice(["alone", "centre", "centre", "level"])
    draft.model["reading"], draft.axes = Law(base, 0, "s"), ("s",) if shape == "alone" else ("s", "x")
    if shape != "alone":
        draft.reach = abs(draft.level("reading", draft.side * max(draft.score, 2)))
        del draft.model["reading"]
    if shape == "centre":
        draft.cause("x")
        draft.model["reading"] = Law(base, "x", "s")
    if shape == "level":  # a funnel
        draft.model["x"] = Law(base, 0, "s")
        draft.read("x", ["reading"])
    else:
        draft.see("reading", draft.manner("equal", *DIRECT))
    for name in draft.axes:
        draft.ask_about(name)
    draft.questions += [Question("np.log(s)")] * 2
    if draft.is_known("reading"):
        draft.questions += [Question("reading", action=("s", spread.scale))] * 2


def fold(draft):
    """A square or an absolute value, which leaves a cause's sign in doubt."""
    rng, law = draft.rng, draft.cause("x", REAL)
    draft.model["x"] = replace(law, loc=short(law.scale * rng.uniform(-0.3, 0.3), 2))
    folded, shape = rng.choice(["x ** 2", "abs(x)"]), rng.choice(["alone", "plus", "plus", "ring"])
    draft.side, draft.axes, draft.kinks = 1, ("x",) if shape == "alone" else ("x", "y"), ("x",)
    if shape == "plus":
        draft.reach **= 2 if folded == "x ** 2" else 1
        draft.cause("y")
    elif shape == "ring":
        draft.cause("y", REAL)
    draft.model["signal"] = {"alone": folded, "plus": f"{folded} + y", "ring": "x ** 2 + y ** 2"}[shape]
    manner = (
        "read" if shape == "alone" else draft.manner("read", "read", "beyond", "within", *["equal"] * (shape == "plus"))
    )
    if manner == "read":
        draft.read("signal", is_positive=shape != "plus")
    else:
        draft.see("signal", manner)
    draft.ask_about(*draft.axes)
    draft.questions += [Question("x > 0", is_event=True)] * 2
    if manner == "equal":
        laws, draft.axes = {"signal": Plus(folded, (draft.model["y"],)), "y": f"signal - {folded}"}, ("x",)
        draft.cases = lambda facts: [draft.case(facts, **laws)]
    if shape != "alone":
        draft.ask_had("x", "signal")


def chain(draft):
    """Each of three to five variables follows the one before, and the last is seen."""
    rng, names = draft.rng, "xyuvw"[: draft.rng.choice([3, 3, 3, 4, 4, 5])]
    is_scaled = len(names) == 3 and rng.random() < 0.4
    draft.cause("x", POSITIVE if is_scaled else ANY)
    steps, slopes = [], []
    for parent, name in itertools.pairwise(names):
        slope = short(draft.between(0.5, 2), 2)
        draft.reach *= slope
        base = draft.base(POSITIVE if is_scaled else REAL)
        step = Law(base, 0, draft.rival(base))
        draft.model[name] = Law(base, 0, term(slope, parent)) if is_scaled else replace(step, loc=term(slope, parent))
        if name != "y":
            steps, slopes = [*(one.times(slope) for one in steps), step], [*slopes, slope]
    draft.axes = ("x", "y")
    draft.see(names[-1], draft.manner("equal", *DIRECT))
    if len(names) > 3:
        laws = {names[-1]: Plus(term(float(np.prod(slopes)), "y"), tuple(steps))}
        draft.cases = lambda facts: [draft.case(facts, **laws)]
    draft.ask_about("x", "y")
    draft.ask_had("x", names[-1] if draft.is_known(names[-1]) else "y")


def loss(draft):
    """A mean that rests on rare large values, with no evidence or with an ordinary reading of one cause."""
    rng, draft.side, draft.needs_variance = draft.rng, 1, True
    draft.score, draft.axes = min(max(draft.score, 3), 6), ("x", "y")
    draft.model["rare"] = draft.rarity()
    usual = draft.cause("x", POSITIVE)
    draft.cause("y", rng.choice([POSITIVE, ANY]))
    draft.model["total"] = rng.choice(["x + y", "x + y", "x * y"])
    level, excess = (draft.level("total", draft.score + shift) for shift in (0, rng.uniform(-1, 0)))
    if draft.has_rows or rng.random() < 0.5:
        draft.score = rng.uniform(0.1, 3)
        draft.read(rng.choice("xy"), ["reading"])
    else:
        draft.rows.append({})
    if rng.random() < 0.4:
        draft.model["x"] = Branch("rare", None, usual.times(round(draft.between(5, 1000))), usual)
    else:
        del draft.model["rare"]
    draft.questions += [
        Question("total"),
        Question("np.sqrt(abs(total))", ("total",)),
        Question(f"np.maximum(total - {excess}, 0)", (f"total - {excess}",)),
        Question(f"total * (total > {level})", (f"total - {level}",)),
        Question(f"x * (y > {draft.level('y', 3)})", (f"y - {draft.level('y', 3)}",)),
    ]
    draft.ask_had("y", "total")


KINDS = {
    kind.__name__: kind
    for kind in (total, product, maximum, conflict, readings, glitch, regime, branch, scale, fold, chain, loss)
}
ROTA = [*KINDS, "total", "total", "total", "product", "maximum"]


def problem(seed, kind=None, score=None):
    """The kind and the finished draft of a seed's problem, with more questions than will be asked."""
    rng, kind = random.Random(f"hard {seed}"), kind or ROTA[seed % len(ROTA)]
    score = score or (rng.uniform(0.2, 2.5) if rng.random() < 0.12 else rng.uniform(3, 8))
    has_rows = rng.random() < 0.2
    while True:
        draft = Draft(rng, score, has_rows)
        try:
            KINDS[kind](draft)
        except UnfitError:
            score -= 0.05 * (score > 3.05)
            continue
        rng.shuffle(draft.questions)
        draft.questions = list(dict.fromkeys(draft.questions))[:CANDIDATES]
        return kind, draft
