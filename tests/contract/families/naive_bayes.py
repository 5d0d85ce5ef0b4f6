from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

ESTIMATORS = [GaussianNB(), MultinomialNB(), BernoulliNB(), CategoricalNB()]
