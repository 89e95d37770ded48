fn main() -> std::process::ExitCode {
    lanista::main()
}
