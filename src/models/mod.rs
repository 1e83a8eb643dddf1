//! What training produces: networks, template costs and the model file.
