# MuSR for reasoning and hosted models: the letter that the model settles on.
# Fields: narrative, question, choices, answer.
extends: mmlu_pro_chat
preamble: "{{ narrative }}\n\n"
