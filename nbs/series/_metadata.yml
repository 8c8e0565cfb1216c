section: Classifying series
