"""Any task or group of lm-eval becomes items and protocols here. lm-eval itself runs in `harness/`."""
