# BIG-Bench Hard as the Open LLM Leaderboard v2 asked chat models.
extends: bbh
chat: true
