# MATH-500 with no chat template: an instruction and one worked example, which shows a base model where to stop.
# Fields: question, answer (LaTeX).
preamble: |+
  Solve each problem step by step, and put the final answer in \boxed{}.

  Problem:
  A rectangle is three times as long as it is wide, and its area is $75$. What is its perimeter?

  Solution: Let $w$ be the width. Then $3w^2 = 75$, so $w = 5$ and the length is $15$. The perimeter is $2(5 + 15) = \boxed{40}$.

prompt: "Problem:\n{{ question }}\n\nSolution:"
scoring:
  kind: generation
  max_tokens: 10240
  stop: ["Problem:"]
  solution: "{{ solution }}"
  compare: math
