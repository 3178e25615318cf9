"""From predictions and raters' masks to scores, tables and pictures."""
