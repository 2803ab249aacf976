# A promotion policy for `tinyops gate --policy`. Scores are in [0, 1], so one point is 0.01.
alpha: 0.05     # the most that the chance of a wrong pass may be, and likewise that of a wrong fail
budget: 5000    # answers asked of the candidate; without it, the gate may reach the whole benchmark
rules:
  # `scenario` is one of the bank's scenarios, `mean` for their mean, or `each` for all of them one by one.
  - {scenario: mean, max_drop: 0.02}
  - {scenario: each, max_drop: 0.10}
  - {scenario: mean, floor: 0.30}                    # a first version, with no champion, needs only the floors
  - {scenario: mean, min_gain: 0, blocking: false}   # reported, but changes no verdict
