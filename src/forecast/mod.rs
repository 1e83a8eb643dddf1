//! Windows to forecasts: the ensemble, its intervals and its scores.
