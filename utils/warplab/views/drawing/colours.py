"""The colours of every picture and table."""

# From Okabe and Ito's palette, whose colours stay apart under colour blindness.
BLUE, SKY, ORANGE, GREEN, RED = "#0072b2", "#bfe0f5", "#e69f00", "#007a59", "#b84a00"
PALE_ORANGE, PALE_GREEN, PALE_GREY = "#fbe3b3", "#bfe8da", "#e2e7ec"
INK, GREY, RULE, PAPER = "#1c2128", "#59636e", "#c9d1d9", "#ffffff"
HATCHED, HATCH_LINES = "url(#hatch)", "#aab4be"
