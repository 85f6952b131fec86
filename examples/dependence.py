"""How seeing one thing ties two others together, or sets them apart. Every answer here is exact."""

import math
from pathlib import Path

import numpy as np

import butfor as bf


@bf.model
def fork():
    z = bf.sample("z", bf.Bernoulli(0.5))
    bf.sample("a", bf.Bernoulli(0.5 if z else 0.9))
    bf.sample("b", bf.Bernoulli(0.1 if z else 0.4))


@bf.model
def pipe():
    a = bf.sample("a", bf.Bernoulli(0.5))
    z = bf.sample("z", bf.Bernoulli(0.5 if a else 0.9))
    bf.sample("b", bf.Bernoulli(0.1 if z else 0.4))
    bf.sample("c", bf.Bernoulli(0.95 if z else 0.05))


@bf.model
def collider():
    a = bf.sample("a", bf.Bernoulli(0.5))
    b = bf.sample("b", bf.Bernoulli(0.5))
    bf.sample("z", bf.Bernoulli(0.1 if a or b else 0.2))


def bell(edge, points, centre):
    grid = np.linspace(-edge, edge, points)
    return bf.Choice(grid, weights=lambda value: math.exp(-0.5 * ((value - centre) / 0.4) ** 2))


@bf.model
def restaurants(points=101):
    food = bf.sample("food", bell(2, points, 0))
    location = bf.sample("location", bell(2, points, 0))
    bf.sample("popularity", bell(4, points, food + location))


@bf.model
def digits():
    bf.sample("x", bf.Choice(range(10)))
    bf.sample("y", bf.Choice(range(10)))


print("In a fork, b tells of a, until z is known.", fork.table("a", by="b"), fork.table("a", by=["z", "b"]), sep="\n")
print("\nSo it is in a pipe, and c, a sign of z, goes part of the way.", pipe.table("a", by=["b", "c"]), sep="\n")
print("\nA collider does the opposite.", collider.table("a", by=["z", "b"]), sep="\n")

popular = restaurants.given(bf.variable("popularity") > 1).table("food", "location")
print(f"\nAmong popular restaurants, food and location have a correlation of {popular.correlation():.4f}.\n")

x, y = bf.variables("x y")
for event in (x + y == 9, x - y < 2, abs(x - y) == 3, x % 5 == y % 5):
    print(f"Two digits with {event}: correlation {digits.given(event).table(x, y).correlation():.4f}")

pictures = Path("pictures")
pictures.mkdir(exist_ok=True)
popular.plot(path=pictures / "restaurants.png")
collider.table("a", by=["z", "b"]).plot(path=pictures / "collider.png")
digits.given(abs(x - y) == 3).table(x, y).plot(path=pictures / "digits.png")
print(f"\nPictures are in {pictures.resolve()}")
