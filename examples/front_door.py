"""Seeing is not doing. Three ways to the effect of smoking on cancer: surgery, randomisation and the front door."""

from pathlib import Path

import butfor as bf


@bf.model
def lungs():
    gene = bf.sample("gene", bf.Bernoulli(0.5))
    smokes = bf.sample("smokes", bf.Bernoulli(0.2 + 0.6 * gene))
    tar = bf.sample("tar", bf.Bernoulli(0.1 + 0.8 * smokes))
    bf.sample("cancer", bf.Bernoulli(0.1 + 0.4 * tar + 0.4 * gene))


graph = bf.Graph(lungs, hidden="gene")

print("1. Seeing. Smokers get more cancer, but not all of that is their smoking:")
print(lungs.table("cancer", by="smokes"))
for path in graph.open_paths("smokes", "cancer"):
    print(path)

print("\n2. Surgery. Making someone smoke cuts the edge from the gene:")
forced = lungs.do(smokes=1)
print(forced.graph)
print(forced.prob("cancer"))

print("\n3. Randomisation. A coin cuts the same edge, so in a trial seeing is doing:")
trial = lungs.do(smokes=bf.Bernoulli(0.5))
print(trial.table("cancer", by="smokes"))

print("\n4. With no trial, and the gene unmeasured, there is nothing to adjust for:")
print("adjustment sets:", graph.adjustment_sets("smokes", "cancer"))
try:
    graph.hide("tar").identify("cancer", do="smokes")
except bf.NotIdentifiable as refusal:
    print("Without tar:", refusal.problem)

print("\n5. The front door. Tar carries all of the effect, and the gene does not reach it:")
estimand = graph.identify("cancer", do="smokes")
print(estimand)
print(estimand.evaluate(lungs))

print("\nThe same formula on a survey that never saw the gene:")
survey = lungs.draw(50_000, "smokes", "tar", "cancer").to_pandas()
print(estimand.evaluate(survey))

print("\n6. Whether smoking caused one smoker's cancer is more than any trial can settle:")
print(lungs.causation("smokes", "cancer"))

pictures = Path("pictures")
pictures.mkdir(exist_ok=True)
graph.plot(pictures / "front-door.png")
bf.Graph(forced, hidden="gene").plot(pictures / "front-door-surgery.png")
estimand.evaluate(lungs).plot(path=pictures / "front-door-effect.png")
print(f"\nPictures are in {pictures.resolve()}")
