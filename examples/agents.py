"""Agents who reason about each other: a model asks another a question, and acts on the answer."""

import math

import butfor as bf

thing, bar = bf.variables("thing bar")
THINGS = ["green square", "green circle", "pink circle"]
MEANINGS = {"green": "green", "pink": "pink", "square": "square", "round": "circle"}


@bf.model
def talk(level, rationality=1.0):
    """A speaker names a thing with a true word. Above level 0, she prefers words that will be understood."""
    meant = bf.sample("thing", bf.Choice(THINGS))

    def appeal(word):
        if MEANINGS[word] not in meant:
            return 0
        if level == 0:
            return 1
        return math.exp(rationality * talk(level - 1, rationality).given(word=word).prob(thing == meant))

    bf.sample("word", bf.Choice(list(MEANINGS), weights=appeal))


@bf.model
def meeting(depth):
    """Two people try to meet. Each weighs a bar by its charm, and by the chance that the other will be there."""
    charm = {"first": 0.55, "second": 0.45}
    other = {name: meeting(depth - 1).prob(bar == name) if depth else 1 for name in charm}
    bf.sample("bar", bf.Choice({name: charm[name] * other[name] for name in charm}))


def open_a_door():
    prize, picked = bf.sample("prize", bf.Choice(range(3))), bf.sample("picked", bf.Choice(range(3)))
    return prize, picked, bf.sample("opened", bf.Choice(range(3), weights=lambda door: door not in (prize, picked)))


show = bf.model(open_a_door)


@bf.model
def game():
    """The player knows how the show works, sees a door opened, and takes the door most likely to win."""
    prize, picked, opened = open_a_door()
    belief = show.given(picked=picked, opened=opened).table("prize")
    final = bf.sample("final", bf.Choice.best(range(3), lambda door: belief[door]))
    bf.define("wins", final == prize)


for level in range(3):
    print(f'Hearing "green" at level {level}:', talk(level).given(word="green").table(thing), sep="\n")
print()
for depth in range(1, 7):
    print(f"Thinking {depth} deep: {meeting(depth).prob(bar == 'first')}")
print("\nThree doors:", show.given(picked=0, opened=1).table("prize"), game.prob("wins"), sep="\n")
