//! Fitting models, and scoring them on data that they have not seen.
