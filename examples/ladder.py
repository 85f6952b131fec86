"""Seeing, doing and imagining: three questions that one model answers differently."""

from pathlib import Path

import butfor as bf


@bf.model
def ladder():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("y", bf.Normal(x + z, 1))


x, y, z = bf.variables("x y z")
fails = bf.fresh(bf.Bernoulli(0.2))
spills = bf.fresh(bf.Bernoulli(0.25))
steeper = bf.mechanism(lambda x, z: bf.Normal(2 * x + z, 1), x, z)

stories = {
    "seeing x = 1": ladder.given(x=1),
    "doing x = 1": ladder.do(x=1),
    "randomising x, then seeing x = 1": ladder.do(x=bf.Normal(0, 1)).given(x=1),
    "drawing x afresh around 3": ladder.do(x=bf.Normal(3, 0.1)),
    "shifting x by 2": ladder.do(x=x + 2),
    "the policy x = 2z": ladder.do(x=2 * z),
    "a steeper y, and x = 1": ladder.do(y=steeper, x=1),
    "x = 1, failing one time in five": ladder.do(x=bf.where(fails, x, 1)),
    "x = 1, sometimes setting z = 2 too": ladder.do(x=1, z=bf.where(spills, 2, z)),
    "saw x = 1, y = 2.5; had x been 2": ladder.given(x=1, y=2.5).do(x=2),
}

print(ladder, end="\n\n")
for words, story in stories.items():
    print(f"{words:<36}{story.mean(y)}")

counterfactual = ladder.given(x=1, y=2.5).do(x=2).draw(4000, y, z)
print("\nIn that last world y is certain, though z is not:", counterfactual, sep="\n")

pictures = Path("pictures")
pictures.mkdir(exist_ok=True)
ladder.do(x=1).graph.plot(path=pictures / "ladder-graph.png")
ladder.draw(20_000, x, y).plot("x", "y", path=pictures / "ladder-joint.png")
worlds = {"y": y, "y had x been 2": y.do(x=2), "z": z}
ladder.given(x=1).draw(20_000, worlds).plot(path=pictures / "ladder-worlds.png")
print(f"\nPictures are in {pictures.resolve()}")
