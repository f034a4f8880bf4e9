//! Escapes users' text so that Markdown and LaTeX do not read it as markup.

use cotlake_core::escape_controls;

pub fn markdown(text: &str) -> String {
    let characters: Vec<char> = escape_controls(text).chars().collect();
    let mut escaped = String::new();
    for (at, &c) in characters.iter().enumerate() {
        let word_at =
            |at: Option<usize>| at.and_then(|at| characters.get(at)).is_some_and(|c| c.is_alphanumeric());
        // An underscore inside a word is not markup, and `]` makes a link only if a link target follows.
        let special = match c {
            '_' => !(word_at(at.checked_sub(1)) && word_at(Some(at + 1))),
            ']' => matches!(characters.get(at + 1), Some('(' | '[' | ':')),
            '#' => at == 0,
            _ => "\\`*<>|~$&".contains(c),
        };
        escaped.extend(special.then_some('\\').into_iter().chain([c]));
    }
    escaped
}

/// Characters that pdflatex does not know, each with the mathematics that writes it.
const MATHEMATICS: &str = r"α\alpha β\beta γ\gamma δ\delta ε\varepsilon ζ\zeta η\eta θ\theta ι\iota κ\kappa λ\lambda μ\mu
    ν\nu ξ\xi π\pi ρ\rho σ\sigma τ\tau υ\upsilon φ\varphi χ\chi ψ\psi ω\omega Γ\Gamma Δ\Delta Θ\Theta Λ\Lambda Ξ\Xi Π\Pi
    Σ\Sigma Φ\Phi Ψ\Psi Ω\Omega ≥\geq ≤\leq ≠\neq ≈\approx ±\pm ×\times ·\cdot −- √\surd ∞\infty ∈\in →\rightarrow ←\leftarrow
    ↑\uparrow ↓\downarrow ‖\| ′{}' ⁰{}^0 ⁴{}^4 ⁵{}^5 ⁶{}^6 ⁷{}^7 ⁸{}^8 ⁹{}^9 ⁻{}^- ₀{}_0 ₁{}_1 ₂{}_2 ₃{}_3";

pub fn latex(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in escape_controls(text).chars().enumerate() {
        // TeX would join such a pair into one character, as `--` into a dash.
        if "-`',".contains(c) && escaped.ends_with(c) || c == '`' && escaped.ends_with(['!', '?']) {
            escaped.push_str("{}");
        }
        match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => escaped.extend(['\\', c]),
            // After the \\ that ends a table row, LaTeX would read a leading [ or * as an option of that
            // command.
            '[' | '*' if at == 0 => escaped.extend(['{', c, '}']),
            '\\' => escaped.push_str("\\textbackslash{}"),
            '~' => escaped.push_str("\\textasciitilde{}"),
            '^' => escaped.push_str("\\textasciicircum{}"),
            '<' => escaped.push_str("\\textless{}"),
            '>' => escaped.push_str("\\textgreater{}"),
            '|' => escaped.push_str("\\textbar{}"),
            '†' => escaped.push_str("\\dag{}"),
            '‡' => escaped.push_str("\\ddag{}"),
            '§' => escaped.push_str("\\S{}"),
            _ if c.is_ascii() => escaped.push(c),
            _ => match MATHEMATICS.split_whitespace().find_map(|entry| entry.strip_prefix(c)) {
                Some(mathematics) => escaped.extend(["$", mathematics, "$"]),
                None => escaped.push(c),
            },
        }
    }
    escaped
}
