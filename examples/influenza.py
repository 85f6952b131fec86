"""What would closing the school on day 4 have changed, in this very outbreak?

In January 1978 influenza swept through an English boarding school of 763 boys. Who infects whom is a matter of chance,
so the model draws each infection and recovery. The counts of boys in bed show what that chance was, and the
counterfactual keeps it. The counts are from the British Medical Journal of 4 March 1978.
"""

from pathlib import Path

import numpy as np

import butfor as bf

BOYS, IN_BED = 763, [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]
PARTS = 4  # of a day: the cases treble within one, so whole days would distort the rates


@bf.model
def school():
    beta = bf.parameter("beta", bf.TruncatedNormal(2, 1, low=0))  # infections a day by one boy, at the outset
    gamma = bf.parameter("gamma", bf.TruncatedNormal(0.4, 0.5, low=0))  # recoveries a day
    dispersion = bf.parameter("dispersion", bf.Exponential(5))
    bf.define("R0", beta / gamma)

    def day(t, state):
        well, ill, contact = state["well"], state["ill"], state["mixing"] * beta / BOYS
        for part in range(PARTS):
            days = np.exp((contact * well - gamma) / (2 * PARTS)) / PARTS  # in bed, for each boy now ill, by midpoint
            infected = bf.sample(f"infected_{part}", bf.Binomial(well, 1 - np.exp(-contact * ill * days)))
            recovered = bf.sample(f"recovered_{part}", bf.Binomial(ill, min(gamma * days, 1)))
            well, ill = well - infected, ill + infected - recovered
        bf.sample("in_bed", bf.NegativeBinomial2(ill + 0.1, 1 / dispersion))
        return {"well": well, "ill": ill}

    path = bf.steps("flu", day, initial={"well": BOYS - 1, "ill": 1, "mixing": 1.0}, length=len(IN_BED))
    bf.define("cases", BOYS - path["well"][-1])


if __name__ == "__main__":
    fitted = school.fit({"flu.in_bed": [IN_BED]})
    print(fitted.summary(), fitted.mean("R0"), sep="\n")

    outbreak = fitted.given({"flu.in_bed": IN_BED})
    closure = bf.at(4, {"flu.mixing": 0.25})  # an assumption: at home, boys meet a quarter as many others
    ill, cases = bf.variable("flu.ill"), bf.variable("cases")
    draws = outbreak.draw(
        256, {"as it was": ill, "closed on day 4": ill.do(closure), "cases": cases, "spared": cases - cases.do(closure)}
    )
    low, high = np.quantile(draws["spared"], [0.05, 0.95])
    print(f"\nOf about {draws['cases'].mean():.0f} cases, closing would have spared {low:.0f} to {high:.0f} (90%).")

    pictures = Path("pictures")
    pictures.mkdir(exist_ok=True)
    draws.plot("as it was", "closed on day 4", reference={"as it was": [1, *IN_BED]}, path=pictures / "influenza.png")
    print(f"Pictures are in {pictures.resolve()}")
