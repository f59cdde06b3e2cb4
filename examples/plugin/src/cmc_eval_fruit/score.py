from sklearn.metrics import cohen_kappa_score

import cmc_eval

kappa = cmc_eval.make_score("kappa", cohen_kappa_score, label="Cohen's kappa", bounds=(-1, 1))
