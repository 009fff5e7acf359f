"""A Pipeline on four features, drawn on two of them in their own units."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oxsvm import SVC, plot

iris = load_iris(as_frame=True)
X, y = iris.data, iris.target_names[iris.target]
model = make_pipeline(StandardScaler(), SVC(C=10)).fit(X, y)
plot.margins(model, X, y, features=["petal length (cm)", "petal width (cm)"])
plt.show()
