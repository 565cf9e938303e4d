//! Names that keep tests apart.

/// A name that no other test uses: `prefix`, a dash, and eight random letters.
pub fn unique(prefix: &str) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
    format!("{prefix}-{suffix}")
}
