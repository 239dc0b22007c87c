"""What the pipeline computes and draws. Needs the `pipeline` extra."""
