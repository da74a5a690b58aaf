//! Connected components under the elder rule.

/// Union-find in which a component is named by its eldest member.
pub(super) struct Components(Vec<u32>);

impl Components {
    pub fn new(count: usize) -> Self {
        Self((0..count as u32).collect())
    }

    pub fn eldest(&mut self, mut member: usize) -> usize {
        while self.0[member] as usize != member {
            self.0[member] = self.0[self.0[member] as usize];
            member = self.0[member] as usize;
        }
        member
    }

    /// Joins two members. If they were apart, returns the eldest of the component that dies.
    pub fn join(&mut self, a: usize, b: usize, is_elder: impl Fn(usize, usize) -> bool) -> Option<usize> {
        let (a, b) = (self.eldest(a), self.eldest(b));
        let (elder, younger) = if is_elder(a, b) { (a, b) } else { (b, a) };
        self.0[younger] = elder as u32;
        (a != b).then_some(younger)
    }
}
