"""Draws docs/images/dam-break.png. It needs Matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from test_sph import DAM_BREAK, GATE_DELAY, SMALL_DAMS, dam_break_front

times, fronts = DAM_BREAK.T
_, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
axes.errorbar(times, fronts, 0.15 * fronts, fmt="o", color="0.2", capsize=3, label="Martin and Moyce (1952), ±15%")
for (dim, count), style in zip(SMALL_DAMS, ("-", "--"), strict=True):
    samples = np.union1d(np.linspace(GATE_DELAY, 5.2, 50), times)
    curve = dam_break_front(dim, count, samples - GATE_DELAY)
    axes.plot(samples, curve, style, label=f"Glisk, {dim}-D, {count} particles")
    print(f"{dim}-D: at most {abs(np.interp(times, samples, curve) / fronts - 1).max():.1%} from the experiment")
axes.set(xlabel="time × √(2g / a)", ylabel="front's distance from the wall / a", xlim=(0, 5.4), ylim=(0, 8.5))
axes.legend(frameon=False)
axes.spines[["top", "right"]].set_visible(False)
plt.savefig(Path(__file__).parents[2] / "docs/images/dam-break.png", dpi=110)
