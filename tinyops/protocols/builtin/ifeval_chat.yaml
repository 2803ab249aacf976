# IFEval as the Open LLM Leaderboard v2 asked chat models.
extends: ifeval
chat: true
