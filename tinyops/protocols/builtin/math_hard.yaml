# MATH's level 5 as on the Open LLM Leaderboard v2, which has graded by equivalence since 2025.
# Fields: question, answer (LaTeX); shots also need solution.
prompt: "Problem:\n{{ question }}\n\nSolution:"
shots: 4
scoring:
  kind: generation
  max_tokens: 1024
  stop: ["Problem:"]
  solution: "{{ solution }}"
  compare: math
