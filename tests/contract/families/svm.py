from fastml.svm import SVC, SVR, LinearSVC, LinearSVR

ESTIMATORS = [SVC(), SVR(), LinearSVC(), LinearSVR()]

_CHECKS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
_REPEATS = dict.fromkeys(
    _CHECKS, 'Repeated rows change gamma="scale", and two solutions agree only to within tol.'
)
EXPECTED_FAILURES = {"SVC": _REPEATS, "SVR": _REPEATS}
