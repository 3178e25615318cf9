# For images whose class is never ambiguous: whatever the labels leave unclear is then the annotators' doing.
loss#sharpening: 4.0
