"""Blind pairwise rating: the human evaluation of Lee, Lee and Gan (section 4, appendix A.2.3). No torch."""
