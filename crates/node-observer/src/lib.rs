//! Acts on the pods of one node, beside any kubelet.
