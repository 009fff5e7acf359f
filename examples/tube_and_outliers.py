"""SVR ignores errors inside its tube, and OneClassSVM draws a contour around most of the data."""

import matplotlib.pyplot as plt
import numpy as np

from oxsvm import SVR, OneClassSVM, plot

rng = np.random.default_rng(0)
x = rng.uniform(0, 7, size=(80, 1))
y = np.sin(x[:, 0]) + rng.normal(scale=0.15, size=80)
points = rng.normal(size=(120, 2)) + rng.choice([-2.5, 2.5], size=(120, 1))
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.margins(SVR(C=5, epsilon=0.2).fit(x, y), x, y, left).set_title("SVR(epsilon=0.2)")
model = OneClassSVM(nu=0.1, gamma=0.15).fit(points)
plot.margins(model, points, ax=right).set_title("OneClassSVM(nu=0.1)")
plt.show()
