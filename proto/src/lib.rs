//! The gRPC API and the stored records.
