# MuSR as the Open LLM Leaderboard v2 asked chat models.
extends: musr
chat: true
