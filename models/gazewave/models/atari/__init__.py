"""Models of Atari players' gaze and actions, after Saran et al. (2021).

"The paper" in this package means that one. A tower is a stack of convolutional layers.
"""
