"""Linear support vector machines, whose bias column is penalised like any other."""
