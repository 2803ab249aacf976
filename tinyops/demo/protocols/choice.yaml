prompt: "{{ question }}"
scoring:
  kind: choice
