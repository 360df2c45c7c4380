//! Lets this package's executables find libtorch with no environment set.

fn main() {
    let rpath =
        std::env::var("DEP_SEDCOORD_SHIM_LINK_ARG").expect("sedcoord-native names libtorch's folders");
    println!("cargo::rustc-link-arg={rpath}");
    println!("cargo::rerun-if-changed=build.rs");
}
