"""What happens round the engines when `python -m monai.bundle run` trains, predicts or evaluates."""
