use rand::RngExt;

use super::*;

const OPTIONS: &str = "Where?\nChoices:\n(A) bank\n(B) library\n(C) department store\n(D) 12";

fn verdict(question: &str, gold: &str, response: &str, leniency: Leniency) -> Verdict {
    let (accepted, gold) = (&accepted_answers(gold, &[]), gold_answer(gold));
    let conclusions = &[response];
    grade(&Attempt { question, gold: Some(&gold), accepted, conclusions, ..Attempt::default() }, leniency)
}

#[track_caller]
fn assert_grades(question: &str, expected: bool, cases: &[(&str, &str)]) {
    let graded = cases
        .iter()
        .map(|&(gold, response)| (gold, response, verdict(question, gold, response, Leniency::default())));
    let faults: Vec<_> = graded.filter(|(.., verdict)| verdict.correct != Some(expected)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[track_caller]
fn assert_boxes(expected: bool, cases: &[(&str, &str)]) {
    let boxes: Vec<String> = cases.iter().map(|(_, answer)| format!("So \\boxed{{{answer}}}.")).collect();
    let cases: Vec<_> = cases.iter().zip(&boxes).map(|((gold, _), boxed)| (*gold, boxed.as_str())).collect();
    assert_grades("", expected, &cases);
}

#[test]
fn numbers_in_prose() {
    assert_grades(
        "",
        true,
        &[
            ("18", "She makes $18.00."),
            ("18", "To find the answer:\n1. Subtract: 16-7=9\n2. Multiply: 9*2=18\nShe makes $18."),
            ("18", "**Answer:**\n\n1. **Left:** 16 - 7 = 9\n\nShe makes **$18**."),
            ("18", "Answer: She has 16 eggs. So she makes $18."),
            ("18", "The answer is 18.\n\nTo check this answer: 16 - 7 = 9."),
            ("18", "The answer is $18, since 16 - 7 = 9 are sold."),
            ("460", "She earns **$460** for 45 hours."),
            ("12", "**Step 3:** That leaves 12."),
            ("18", "{\"answer\": 18, \"confidence\": 0.9}"),
            ("1024", "So there are $2^{10}$ ways."),
            ("18", "The answer is $18/day."),
            ("18", "The answer is *18*."),
            ("18", "\\boxed{USD 18}"),
            ("18", "\\boxed{18}, in \\boxed{} as asked."),
            ("57500", "答えは5万7500ドルです。"),
            ("-5", "The answer is negative 5."),
            ("14", "The answer is 2 * (3 + 4) = 14."),
            ("3, 5", "They are $\\boxed{3}$ and $\\boxed{5}$."),
            ("0.5", "\\boxed{\\frac12} or \\boxed{0.5}"),
            ("762", "**Total**: 612 + 150 = **762**"),
            ("1250", "That is 1,250 eggs"),
            ("9", "It is 9, all told, then."),
            ("Add.\n#### 2,125", "#### 2125!!!"),
            ("Add.\nA: 18", "So 9 * 2\nA: 18"),
            ("-3", "It falls to −3."),
            ("-5", "She has -$5."),
            ("25", "The answer is 25%."),
            ("0.25", "It is 25 percent"),
            ("0.5", "The answer is 1/2"),
            ("1.5", "The answer is 1½ cups"),
            ("18", "উত্তর হল ১৮।"),
            ("18", "คำตอบคือ ๑๘"),
            ("18", "所以是１８元。"),
            ("70000", "Il gagne 70 000 €."),
            ("2.5", "Es sind 2,5 kg."),
            ("1234567", "1.234.567 Euro"),
            ("1234.5", "1.234,50 €"),
            ("100000", "₹1,00,000"),
            ("70000", "7万"),
            ("18", "The answer is 18 dollars for 9 eggs."),
            ("7", "The answer is 3 + 4 = 7."),
            ("12", "Answer: After 3 days she has 12 apples."),
            ("12", "**Answer:** She has **12** after 3 days."),
            ("5000000", "about 5 million"),
            ("15", "The area is 15 cm^2."),
            ("0.003", "It is 3 × 10^-3"),
            ("8", "#### Step 1\nAdd 3 and 5.\n#### Step 2\nWe get 8."),
            ("4", "<answer>4</answer> of 9"),
            ("7200", "It is 5! = 120.\n# Answer\n\n7200"),
            ("5", "Totals:\n- 5 apples"),
            ("0.5", "\\dfrac12"),
            ("6", "The answer is 5. Wait, no. The answer is 6."),
            ("0.75", "The answer is $\\frac{3}{4}$."),
            ("4", "#### 4\n\nQuestion: what is 7 + 9?"),
        ],
    );
    assert_grades(
        "",
        false,
        &[
            ("2", "The answer is x = \\sqrt{2}."),
            ("2", "So there are $2^{10}$ ways."),
            ("2", "So the area is 2π."),
            ("2", "The answer is 2x."),
            ("2", "\\boxed{2θ}"),
            ("10", "\\boxed{10⁴}"),
            ("5", "\\boxed{x >= 5}"),
            ("5", "The answer is x > 5."),
            ("3", "The answer is 3:4."),
            ("3", "pages 1-3"),
            ("3", "The answer is -3."),
            ("-3", "It is 3"),
            ("18", "It is 180"),
            ("1250", "It is 1.250"),
            ("5", "The answer is 1/5"),
            ("2", "The answer is 2\\pi"),
            ("18", "No idea."),
            ("0.25%", "25%"),
            ("12345678901234567890", "12345678901234567891"),
            ("4", "\\boxed{4"),
            ("2", "The answer is $\\sqrt{2}$."),
            ("0", "It is 0.0000001"),
        ],
    );
}

#[test]
fn formulas() {
    assert_boxes(
        true,
        &[
            ("0.5", "\\dfrac12"),
            ("-\\frac{1} { 4027}", "-\\dfrac{1}{4027}"),
            ("10,\\!080", "10080"),
            ("90^\\circ", "90"),
            ("\\$18.90", "18.9"),
            ("864 \\mbox{ inches}^2", "864"),
            ("5", "5\\text{ cm}"),
            ("11\\sqrt2", "\\sqrt{242}"),
            ("\\frac{\\sqrt{3}}{3}", "\\frac{1}{\\sqrt3}"),
            ("6 - 5i", "-5i+6"),
            ("(a+5)(b+2)", "ab+2a+5b+10"),
            ("\\cot x", "\\frac{\\cos x}{\\sin x}"),
            ("x=5", "5"),
            ("5", "x = 5"),
            ("1\\frac{4}{5}", "9/5"),
            ("1 \\pm \\sqrt{19}", "1-\\sqrt{19}, 1+\\sqrt{19}"),
            ("1,-2", "-2, 1"),
            ("\\left( 3, \\frac{\\pi}{2} \\right)", "(3, \\pi/2)"),
            ("\\text{Evelyn}", "evelyn"),
            ("52_8", "52_{8}"),
            ("(0,9) \\cup (9,36)", "(9,36)\\cup(0,9)"),
            ("x \\in [-2,7]", "-2 \\le x \\le 7"),
            ("(5,\\infty)", "x>5"),
            ("y = 2x + 3", "2x - y + 3 = 0"),
            ("\\frac13", "0.333333"),
            ("\\frac13", "0.\\overline{3}"),
            ("\\begin{pmatrix} -1/3 \\\\ 2 \\end{pmatrix}", "\\begin{bmatrix}-\\frac13\\\\2\\end{bmatrix}"),
            ("[4, 1, 2, 0]", "(4,1,2,0)"),
            ("[0, 5]", "0, 5"),
            ("1024", "2^{10}"),
            ("120", "5!"),
            ("1000", "1{,}000"),
            ("\\{1\\pm\\sqrt{5},-2\\}", "-2, 1+\\sqrt5, 1-\\sqrt5"),
            ("1,2", "x = 2 \\text{ or } x = 1"),
            ("1,2", "2,1"),
            ("\\frac{270}7\\text{ degrees}", "\\frac{270}{7}^\\circ"),
            ("-2", "\\sqrt[3]{-8}"),
        ],
    );
    assert_boxes(
        false,
        &[
            ("\\frac{1}{23}", "\\frac{12}{3}"),
            ("\\frac13", "0.33"),
            ("(3,4]", "(3,4)"),
            ("(1,2)", "(2,1)"),
            ("x=5", "y=5"),
            ("2k", "2"),
            ("2", "2k"),
            ("\\text{east}", "\\text{seat}"),
            ("1,-2", "1"),
            ("5", "5i"),
            ("52_8", "52_9"),
            ("x", "|x|"),
            ("[4, 1, 2]", "[4, 2, 1]"),
            ("3", "2, 3"),
            ("1000000000", "1000000001"),
            ("1+2i", "1-2i"),
            ("x^2", "x^3"),
            ("3", "x = 2, y = 3"),
            ("5", "5 \\text{ or } 6"),
            ("2", "2xy"),
            ("2", "2\\mathrm{i}"),
        ],
    );
}

#[test]
fn fractions_nested_behind_whole_numbers_are_parsed_once() {
    // Each level halves the value, since 1\frac{x}{2} is a product unless x is written in digits.
    let nested = (0..22).fold("x".to_owned(), |inner, _| format!("1\\frac{{{inner}}}{{2}}"));
    assert_boxes(true, &[("x/4194304", &nested), ("9/5 + x", r"1\frac{4}{5} + x"), ("3/2", r"1\frac12")]);
}

#[test]
fn choices_booleans_and_words() {
    assert_grades(
        OPTIONS,
        true,
        &[
            ("B", "B"),
            ("B", "Option A is wrong.\nOption B is right."),
            ("B", "Answer: **B**\n\nSo the answer is not a bank."),
            ("B", "Let us see.\n\n**B**"),
            ("B", "(A) no\n(B) yes\nTherefore B is correct."),
            ("B", "The answer is *B*."),
            ("B", "Answer: B<|im_end|>"),
            ("B", "{\"answer\": \"B\"}"),
            ("B", "故选B。"),
            ("B", "答案:B选项"),
            ("A", "\\boxed{A \\text{ bank}}"),
            ("B", "The answer is (B)."),
            ("B", "\\boxed{\\text{B}}"),
            ("B", "**Answer: B**"),
            ("B", "B) library, since (A) is for money"),
            ("B", "The answer is the library."),
            ("D", "\\boxed{12}"),
            ("C", "(A) no\n(B) no\nSo option C fits."),
            ("A", "The correct answer is A because of money."),
            ("C", "The answer is a department store."),
        ],
    );
    assert_grades(
        OPTIONS,
        false,
        &[
            ("B", "The answer is not (B)."),
            ("B", "The answer is B or C."),
            ("B", "Answer: B, C"),
            ("A", "A) is wrong."),
            ("A", "A library holds books."),
            ("B", "The answer is (A)."),
            ("B", "It is (A) or (B)"),
            ("A", "(A) bank\n(B) library"),
            ("B", "(A) bank\n(B) library"),
        ],
    );
    assert_grades(
        "",
        true,
        &[
            ("False", "True and False is False.\nSo the result is False."),
            ("yes", "No one doubts it, so yes."),
            ("False", "The statement isn't true."),
            ("(c)", "Therefore the answer is (C)."),
            ("False", "So the claim is not true."),
            ("true", "\\boxed{Yes}"),
            ("yes", "Yes, there is no gap."),
            ("ant bee cat", "The answer is ant, bee, cat."),
            ("[0, 5]", "So the path is [0, 5]."),
            ("Paris", "paris."),
        ],
    );
    assert_grades(
        "",
        false,
        &[("True", "The answer is False."), ("ant bee cat", "The answer is ant cat bee")],
    );
}

#[test]
fn leniency_is_only_as_asked() {
    let tolerant = Leniency { tolerance: Some(0.04), decimal_comma: false };
    assert_eq!(verdict("", "1.42", "\\boxed{\\sqrt2}", tolerant).correct, Some(true));
    assert_eq!(verdict("", "[0.333, 0.25]", "\\boxed{[1/3, 1/4]}", tolerant).correct, Some(true));
    assert_eq!(verdict("", "1.42", "1.48", tolerant).correct, Some(false));
    let german = Leniency { tolerance: None, decimal_comma: true };
    assert_eq!(verdict("", "70000", "Es sind 70.000 Euro.", german).correct, Some(true));
}

#[test]
fn a_stated_answer_counts_only_where_the_response_marks_none() {
    let answer = |response| {
        let attempt =
            Attempt { gold: Some("4"), conclusions: &[response], stated: Some("4"), ..Attempt::default() };
        grade(&attempt, Leniency::default()).answer.unwrap()
    };
    assert_eq!([answer("The answer is 5"), answer("Add 1 and 3")], ["5", "4"]);
}

#[test]
fn equal_answers_share_a_key() {
    let key = compare::key;
    assert_eq!([key("0.50"), key("\\frac12"), key("x = 1/2")], ["0.5"; 3]);
    assert_eq!(key("2, 1"), key("\\{1,2\\}"));
    assert_eq!(key("\\sqrt{4}"), key("$2"));
    assert_ne!(key("(2, 1)"), key("(1, 2)"));
}

#[test]
fn any_text_is_graded_and_a_boxed_gold_is_right() {
    let pieces = "\\frac;{;};(;);[;];1;0;,;.;-;^;x;=;<;\\pm; ;é;%;$;\\;\\sqrt;sin;!;\n;answer is ;####;๑;_;|;A;\\text{;/";
    let pieces: Vec<&str> = pieces.split(';').collect();
    for mut rng in crate::fuzz::cases(5000) {
        let mut text = || -> String {
            (0..rng.random_range(1..10)).map(|_| pieces[rng.random_range(0..pieces.len())]).collect()
        };
        let (gold, response) = (text(), text());
        assert!(verdict(OPTIONS, &gold, &response, Leniency::default()).correct.is_some());
        assert!(compare::equal(&gold, &gold, Leniency::default()));
        compare::equal(&gold, &response, Leniency::default());
    }
    assert_boxes(false, &[("1", &"(".repeat(1900)), ("1", &"\\sqrt".repeat(390))]);
}
