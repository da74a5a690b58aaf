//! Reads a cubin's machine code with `nvdisasm`, which `PPE_NVDISASM` or the `PATH` gives.

use std::collections::HashMap;
use std::ops::Range;
use std::process::Command;

/// How many local loads and stores lie in the innermost loops that use the tensor cores.
pub fn spills_in_inner_loops(cubin: &[u8]) -> usize {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cubin).unwrap();
    let program = std::env::var_os("PPE_NVDISASM").unwrap_or("nvdisasm".into());
    let output = Command::new(program).arg("-c").arg(file.path()).output().expect("nvdisasm runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    count(&String::from_utf8(output.stdout).unwrap())
}

fn count(listing: &str) -> usize {
    let (mut code, mut labels, mut loops) = (Vec::new(), HashMap::new(), Vec::<Range<usize>>::new());
    for line in listing.lines().map(str::trim) {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, code.len());
        } else if line.starts_with("/*") {
            let target = line.split(['(', ')']).nth(1).and_then(|label| labels.get(label));
            loops.extend(target.filter(|_| line.contains(" BRA")).map(|&start| start..code.len()));
            code.push(line);
        }
    }
    // Handlers after the last exit jump back too, but they are not loops.
    let end = code.iter().rposition(|line| line.contains(" EXIT")).expect("a kernel exits");
    loops.retain(|body| body.end < end && code[body.clone()].iter().any(|line| line.contains(" HMMA")));
    let holds = |outer: &Range<usize>, inner: &Range<usize>| {
        outer != inner && outer.start <= inner.start && inner.end <= outer.end
    };
    let innermost = loops.iter().filter(|body| !loops.iter().any(|other| holds(body, other)));
    let lines = innermost.flat_map(|body| &code[body.clone()]);
    lines.filter(|line| line.contains(" LDL") || line.contains(" STL")).count()
}

#[test]
fn only_spills_in_the_innermost_product_loop_count() {
    let listing = "
        .L_x_0:
        /*00*/ STL [R1], R2 ;
        .L_x_1:
        /*10*/ LDL R2, [R1] ;
        /*20*/ HMMA.16816.F32.BF16 R4, R8, R12, R4 ;
        /*30*/ @P0 BRA `(.L_x_1) ;
        /*40*/ LDL.LU R2, [R1] ;
        /*50*/ @P1 BRA `(.L_x_0) ;
        /*60*/ EXIT ;";
    assert_eq!(count(listing), 1);
    assert_eq!(count(&listing.replace("LDL R2", "MOV R2")), 0);
}
