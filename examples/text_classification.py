"""Sort documents into topics: TF-IDF features, and five classifiers on the sparse matrix."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from fastml.linear_model import LogisticRegression, SGDClassifier
from fastml.metrics import confusion_matrix, f1_score
from fastml.naive_bayes import MultinomialNB
from fastml.neighbors import KNeighborsClassifier
from fastml.svm import LinearSVC

TOPICS = np.array(["cars", "cooking", "finance", "medicine", "music", "sport"])


def load(n_rows=3000):
    """Generate documents whose words follow Zipf's law; an eighth of them depend on the topic."""
    rng = np.random.default_rng(0)
    words = np.array([f"word{number}" for number in range(30_000)], dtype=object)
    odds = 1 / np.arange(10, len(words) + 10)
    topics = rng.integers(len(TOPICS), size=n_rows)
    drawn = rng.choice(len(words), (n_rows, 80), p=odds / odds.sum())
    drawn[:, :10] = (drawn[:, :10] + 300 * (1 + topics[:, None])) % len(words)
    return [" ".join(row) for row in words[drawn]], TOPICS[topics]


def run(documents, topics):
    train, test, y_train, y_test = train_test_split(
        documents, topics, test_size=0.2, stratify=topics, random_state=0
    )
    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2)
    X_train, X_test = vectorizer.fit_transform(train), vectorizer.transform(test)
    models = {
        "naive Bayes": MultinomialNB(alpha=0.5),
        "neighbours": KNeighborsClassifier(25, metric="cosine", weights="distance", n_jobs=-1),
        "SGD": SGDClassifier(alpha=1e-3, random_state=0),
        "linear SVM": LinearSVC(C=0.5),
        "logistic": LogisticRegression(C=5, max_iter=1000),
    }
    results = {}
    for name, model in models.items():
        predicted = model.fit(X_train, y_train).predict(X_test)
        results[f"F1 of {name}"] = f1_score(y_test, predicted, average="macro")

    results["recall by topic"] = confusion_matrix(y_test, predicted, normalize="true").diagonal()
    strongest = models["logistic"].coef_.argmax(axis=1)
    results["strongest word by topic"] = vectorizer.get_feature_names_out()[strongest]
    return results


if __name__ == "__main__":
    for name, value in run(*load()).items():
        print(f"{name}: {value}")
