//! Tests of the layer against a mock API server.
