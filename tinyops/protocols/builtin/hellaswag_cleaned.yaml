# The prompts of `hellaswag`, from text that is joined and cleaned already. Fields: question, choices, answer.
extends: hellaswag
prompt: "{{ question }}"
scoring:
  choice: "{{ choice }}"
