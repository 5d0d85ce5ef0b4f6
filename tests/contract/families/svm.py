from fastml.svm import SVC, SVR

ESTIMATORS = [SVC(), SVR()]

_REPEATS = {
    f"check_sample_weight_equivalence_on_{form}_data": (
        'Repeated rows change gamma="scale", and two solutions agree only to within tol.'
    )
    for form in ("dense", "sparse")
}
EXPECTED_FAILURES = {"SVC": _REPEATS, "SVR": _REPEATS}
