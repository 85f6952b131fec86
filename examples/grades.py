"""Grades: what would have happened to one student, to the whole school, or to both."""

from pathlib import Path

import numpy as np
import pandas as pd

import butfor as bf


@bf.model
def school():
    per_distance = bf.parameter("per_distance", bf.Normal(-15, 15))
    per_sleep = bf.parameter("per_sleep", bf.Normal(0, 1))
    per_hour = bf.parameter("per_hour", bf.Normal(10, 3))
    per_book = bf.parameter("per_book", bf.Normal(0, 10))
    distance, sleep, books = bf.covariate("distance"), bf.covariate("sleep"), bf.covariate("books")
    usual_hours = per_distance * distance + per_sleep * sleep
    hours = bf.sample("hours", bf.Normal(usual_hours, bf.parameter("hours_scale", bf.Exponential(1))))
    bf.sample("grade", bf.Normal(per_hour * hours + per_book * books, bf.parameter("grade_scale", bf.Exponential(1))))


random = np.random.default_rng(0)
students = pd.DataFrame(
    {"books": random.normal(50, 5, 1000), "distance": random.normal(-4, 1, 1000), "sleep": random.normal(30, 4, 1000)}
)
students["hours"] = random.normal(-30 * students.distance + 0.1 * students.sleep, 10)
students["grade"] = random.normal(10 * students.hours + 0.3 * students.books, 10)

fitted = school.fit(students)
print(fitted.summary(), end="\n\n")

books, grade = bf.variables("books grade")
first = students.head(1)
one, everyone = fitted.units(first), fitted.units(students)
questions = {
    "The first student, as it was": one,
    "...with a tenth of the books": one.do(books=books / 10),
    "...had hours counted for nothing": one.do(per_hour=0),
    "...had both been so": one.do(books=books / 10, per_hour=0),
    "Someone new, with those hours and a tenth of the books": fitted.units(
        first[["hours", "books", "distance", "sleep"]]
    ).do(books=books / 10),
}
for words, story in questions.items():
    drawn = story.draw(4000, grade)[grade]
    print(f"{words:<56}{drawn.mean():8.1f}, give or take {drawn.std():.1f}")

without_hours = everyone.do(per_hour=0).mean(grade)
print("\nEvery student, had hours counted for nothing:", without_hours.to_pandas(0.95).head(), sep="\n")
print(without_hours.average())
print(fitted.effect("distance", grade, (-4, -3), through="hours"))

pictures = Path("pictures")
pictures.mkdir(exist_ok=True)
one.do(books=books / 10).draw(4000, grade).plot(path=pictures / "grades-one.png")
everyone.do(hours=120).mean(grade).plot(path=pictures / "grades-everyone.png")
fitted.effect(books, grade, (50, np.linspace(0, 100, 21))).plot(path=pictures / "grades-books.png")
print(f"\nPictures are in {pictures.resolve()}")
