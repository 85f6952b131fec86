"""Quitting smoking: how much weight does it put on? From a table and a sketch of arrows to a report.

The rows are the NHEFS smokers of Hernán and Robins's *What If*, from the package causaldata.
"""

from pathlib import Path

from causaldata import nhefs

import butfor as bf

smokers = nhefs.load_pandas().data
causes = "{sex race age education smokeintensity smokeyrs exercise active wt71}"
graph = f"{causes} -> qsmk -> wt82_71; {causes} -> wt82_71"

analysis = bf.analyse(smokers, graph, "qsmk", "wt82_71", by=["sex", bf.variable("age") > 50])
print(analysis)

# The model behind it is an ordinary one. What would five of those who quit have gained, had they gone on smoking?
quitters = smokers[smokers.qsmk == 1].head(5)
otherwise = analysis.model.units(quitters).do(qsmk=0).mean("wt82_71")
print(quitters[["age", "wt71", "wt82_71"]].assign(had_they_smoked=otherwise.value).round(1))

Path("pictures").mkdir(exist_ok=True)
analysis.subgroups["sex"].plot(path="pictures/quitting_by_sex.png")
analysis.report("pictures/quitting.html")
print("Pictures are in pictures/, and the report is pictures/quitting.html.")
