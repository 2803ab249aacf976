# MATH's level 5 for chat and reasoning models. Fields: question, answer (LaTeX).
extends: math500_chat
