import numpy as np

import butfor as bf


def test_paths_are_drawn_as_a_line_for_each_scenario():
    @bf.model
    def tank():
        leak = bf.sample("leak", bf.Uniform(0.5, 1))
        bf.ode("tank", lambda t, state: {"level": -leak * state["level"]}, initial={"level": 1.0}, times=[0, 0.5, 2])

    level = bf.variable("tank.level")
    draws = tank.draw(50, {"as it is": level, "with a fixed leak": level.do(leak=1)})
    (axes,) = draws.plot().axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["as it is", "with a fixed leak"]
    np.testing.assert_allclose(axes.lines[1].get_xdata(), [0, 0.5, 2])
    np.testing.assert_allclose(axes.lines[1].get_ydata(), np.exp([0, -0.5, -2]), rtol=1e-5)
