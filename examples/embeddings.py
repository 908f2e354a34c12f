"""Check images through their embeddings: a column of vectors is one feature.

The vectors here are the principal components of scikit-learn's handwritten digits. Those of any
image or text encoder are used in the same way.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import shiftguard as sg

random = np.random.default_rng(0)
images = random.permutation(load_digits().data)
known, fresh = images[:1000], images[1000:]
encoder = PCA(n_components=24, svd_solver="full").fit(known)


def embedded(images):
    return pd.DataFrame(
        {
            "image": list(encoder.transform(images)),
            "scanner": random.choice(["north", "south"], len(images)),
        }
    )


reference = embedded(known)

usual = sg.compare(reference, embedded(fresh))
print("More of the same digits:", usual.verdict.action)

# A scanner's new driver swaps ink and paper in one image out of ten.
is_inverted = random.random(len(fresh)) < 0.1
faulty = sg.compare(reference, embedded(np.where(is_inverted[:, None], 16 - fresh, fresh)))
flagged = faulty.support.unsupported.to_numpy()
print("With some images inverted:", faulty.verdict.action)
print("Shares in the shift:", {name: round(s, 2) for name, s in faulty.shift.importances.items()})
print(
    f"Flagged {(flagged & is_inverted).sum()} of the {is_inverted.sum()} inverted images, "
    f"and {(flagged & ~is_inverted).sum()} others."
)

assert (usual.verdict.action, faulty.verdict.action) == ("pass", "block")
