"""Our own `evaluate` module, over scikit-learn, so that no script is downloaded or executed. Slow to import."""

from typing import Any

import evaluate
import numpy as np
from datasets import Features, List, Value
from sklearn.metrics import accuracy_score, precision_recall_fscore_support, roc_auc_score


class Classification(evaluate.Metric):
    """Accuracy, and precision, recall, F1 and one-against-the-rest ROC-AUC of each class that the references hold."""

    def _info(self) -> evaluate.MetricInfo:
        # Neither float32 features nor format="numpy", which casts to float32: both turn confident scores into ties.
        return evaluate.MetricInfo(
            description="Accuracy, precision, recall, F1 and ROC-AUC from class probabilities.",
            citation="",
            features=Features({"predictions": List(Value("float64")), "references": Value("int64")}),
        )

    def _compute(self, predictions: list[list[float]], references: list[int]) -> dict[str, Any]:
        scores, labels = np.asarray(predictions), np.asarray(references)
        held, predicted = np.unique(labels).tolist(), scores.argmax(axis=1)
        precision, recall, f1, _ = precision_recall_fscore_support(labels, predicted, labels=held, zero_division=0)
        areas = {index: float(roc_auc_score(labels == index, scores[:, index])) for index in held if len(held) > 1}
        return {
            "accuracy": float(accuracy_score(labels, predicted)),
            "precision": dict(zip(held, precision.tolist(), strict=True)),
            "recall": dict(zip(held, recall.tolist(), strict=True)),
            "f1": dict(zip(held, f1.tolist(), strict=True)),
            "roc_auc": areas,
        }
