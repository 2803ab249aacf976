prompt: "{{ question }}"
preamble: "3 + 1 = 4\n"
scoring:
  kind: generation
  max_tokens: 6
  stop: ["\n", " +", " -", " *", " ="]
  pattern: '^\s*(-?\d+)'
  compare: number
