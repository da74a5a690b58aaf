// Reads the PTX that NVRTC writes: one entry with one parameter, and functions of scalars that do not recurse.
#include <array>
#include <set>
#include <tuple>

#include "program.h"

namespace emulator::ptx {
namespace {

struct Token {
    std::string text;
    int line;
};

std::vector<Token> tokens_of(const char* at) {
    const auto in_word = [](const char* c) { return isalnum(*c) || (*c && strchr("_$%.", *c)); };
    std::vector<Token> tokens;
    for (int line = 1; *at;) {
        const char* start = at++;
        if (*start == '\n') line++;
        if (isspace(*start)) continue;
        if (*start == '/' && *at == '/') {
            at += strcspn(at, "\n");
            continue;
        }
        if (*start == '"') at += strcspn(at, "\""), at += *at != 0;
        while (in_word(start) && (in_word(at) || !strncmp(at, "::", 2))) at += *at == ':' ? 2 : 1;
        tokens.push_back({{start, at}, line});
    }
    return tokens;
}

class Parser {
public:
    Parser(const char* source, Program& program) : tokens(tokens_of(source)), program(program) {
        // Messages name source files, which are declared last.
        for (size_t i = 0; i + 2 < tokens.size(); i++) {
            if (tokens[i].text != ".file") continue;
            const std::string& quoted = tokens[i + 2].text;
            const size_t start = quoted.find_last_of("/\"", quoted.size() - 2) + 1;
            program.files[stoi(tokens[i + 1].text)] = quoted.substr(start, quoted.size() - 1 - start);
        }
    }

    void read_module() {
        while (at < tokens.size()) {
            const std::string& directive = next();
            if (directive == ".entry" || directive == ".func") read_function(directive == ".entry");
            else if (directive == ".global" || directive == ".const") read_variable();
            else if (directive == ".extern" && accept(".shared")) symbols[read_declaration().name] = {ZERO, SHARED_START}, expect(";");
            else if (directive == ".section") skip_past("}");
            else if (directive == ".version" || directive == ".target" || directive == ".address_size" || directive == ".file") skip_line();
            else if (directive != ".visible" && directive != ".weak") refuse("the directive " + directive);
        }
        for (const auto& [step, operand, name] : jumps) {
            if (!labels.count(name)) refuse("the undefined name " + name);
            program.steps[step].operands[operand] = {ZERO, labels[name]};
        }
        if (program.name.empty()) refuse("a module without an entry");
    }

private:
    struct Declaration {
        std::string name;
        size_t element_bytes = 0, count = 1;
    };

    // The registers through which a function is called.
    struct Signature {
        std::vector<Operand> results, parameters;
        Operand return_step;
    };

    const std::string& peek() {
        if (at == tokens.size()) refuse("a text that ends early");
        return tokens[at].text;
    }
    const std::string& next() { return peek(), tokens[at++].text; }
    bool accept(const char* text) { return peek() == text && ++at; }
    void expect(const char* text) {
        if (!accept(text)) refuse(next() + " in place of " + text);
    }
    void skip_past(const char* text) {
        while (next() != text) {}
    }
    bool line_goes_on() const { return at < tokens.size() && tokens[at].line == tokens[at - 1].line; }
    void skip_line() {
        while (line_goes_on()) at++;
    }

    [[noreturn]] void refuse(const std::string& what) const {
        const std::string where = text("PTX line %d", at ? tokens[at - 1].line : 0) + (place ? ", from " + program.describe(place) : "");
        throw Failure{NOT_SUPPORTED, where + ": " + what + " is not emulated; add it in tools/emulator/ptx"};
    }

    Bits read_number() {
        const bool negative = accept("-");
        const std::string& digits = next();
        if (!isdigit(digits[0])) refuse("the constant " + digits);
        const bool is_real = digits.size() > 2 && strchr("fFdD", digits[1]);
        const Bits value = is_real ? stoull(digits.substr(2), nullptr, 16) : stoull(digits, nullptr, 0);
        return negative ? -value : value;
    }

    // What follows a state space: attributes, a name, and perhaps a length.
    Declaration read_declaration() {
        Declaration declaration;
        while (peek()[0] == '.') {
            if (accept(".align")) read_number();
            else declaration.element_bytes = type_named(next().substr(1)).bits / 8;
        }
        declaration.name = next();
        if (accept("[") && !accept("]")) declaration.count = read_number(), expect("]");
        return declaration;
    }

    void read_variable() {
        const auto [name, element_bytes, count] = read_declaration();
        std::vector<char>& bytes = program.variables.emplace_back(element_bytes * count);
        symbols[name] = {ZERO, Bits(bytes.data())};
        if (accept("=")) {
            const bool is_list = accept("{");
            for (size_t i = 0; i < count && (i == 0 || accept(",")); i++) {
                const Bits value = read_number();
                memcpy(&bytes[i * element_bytes], &value, element_bytes);
            }
            if (is_list) expect("}");
        }
        expect(";");
    }

    Operand own_register(const std::string& name) {
        const auto [found, is_new] = registers.try_emplace(function + " " + name, program.registers);
        program.registers += is_new;
        return {found->second};
    }

    // A function's parameters, and those of a call, live in registers.
    Operand declare_scalar() {
        const Declaration parameter = read_declaration();
        if (parameter.count != 1) refuse("passing the array " + parameter.name + " to a function");
        return scalars[parameter.name] = own_register(parameter.name);
    }

    std::vector<Operand> read_parameters() {
        std::vector<Operand> parameters;
        if (!accept("(")) return parameters;
        while (!accept(")")) accept(","), expect(".param"), parameters.push_back(declare_scalar());
        return parameters;
    }

    void read_function(bool is_entry) {
        size_t results = at;
        if (peek() == "(") skip_past(")");
        function = next();
        place = 0;
        if (is_entry) {
            if (!program.name.empty()) refuse("a second entry");
            program.name = function, program.first_step = program.steps.size();
            expect("("), expect(".param");
            const Declaration parameter = read_declaration();
            expect(")");
            symbols[parameter.name] = {PARAMETERS};
            program.entry.parameter_bytes = parameter.element_bytes * parameter.count;
            program.entry.max_threads = MAX_THREADS;
        } else {
            Signature& signature = signatures[function] = {{}, read_parameters(), own_register("return step")};
            std::swap(at, results);
            signature.results = read_parameters();
            at = results;
            if (accept(";")) return;
        }
        while (!accept("{")) {
            if (next() == ".maxntid") program.entry.max_threads = read_number();
        }
        labels[function] = program.steps.size();
        for (int depth = 1; depth > 0;) {
            if (accept("{")) depth++;
            else if (accept("}")) depth--;
            else read_statement();
        }
        add_return({ZERO, 1});
    }

    void read_statement() {
        if (accept(".loc")) return read_place();
        if (accept(".pragma")) return skip_past(";");
        if (accept(".reg")) return read_register_names();
        if (accept(".param")) return declare_scalar(), expect(";");
        if (accept(".local")) {
            const Declaration depot = read_declaration();
            symbols[depot.name] = {LOCAL_MEMORY, program.local_bytes};
            program.local_bytes += round_up(depot.element_bytes * depot.count, 16);
            return expect(";");
        }
        Step step;
        if (accept("@")) step.guard = read_operand(step);
        const std::string& word = next();
        if (word[0] == '.') refuse("the directive " + word + " in a function");
        if (accept(":")) labels[function + " " + word] = program.steps.size(), starts_stretch = true;
        else if (word == "ret") add_return(step.guard), expect(";");
        else if (word == "call" || word == "call.uni") read_call(step.guard);
        else read_instruction(word, std::move(step));
    }

    // %r<9> declares %r0 to %r8.
    void read_register_names() {
        next();
        do {
            const std::string& name = next();
            declared.insert(name);
            if (accept("<")) skip_past(">");
        } while (accept(","));
        expect(";");
    }

    // .loc FILE LINE COLUMN, function_name NAME, inlined_at FILE LINE COLUMN
    void read_place() {
        const auto read_position = [&] { return std::array<int, 3>{int(read_number()), int(read_number()), int(read_number())}; };
        const auto position = read_position();
        uint16_t caller = 0;
        while (line_goes_on()) {
            if (next() == "inlined_at") caller = latest_places[read_position()];
        }
        const auto [found, is_new] = places.try_emplace({position[0], position[1], caller}, program.places.size());
        if (is_new) program.places.push_back({position[0], position[1], caller});
        if (program.places.size() > UINT16_MAX) refuse("a kernel of so many inlined lines");
        place = latest_places[position] = found->second;
    }

    // The operand that comes next in `step`.
    Operand read_operand(const Step& step) {
        if (accept("!")) return {read_operand(step).index, 1};
        if (peek() == "-" || isdigit(peek()[0])) return {ZERO, read_number()};
        const std::string& name = next();
        Operand operand;
        if (declared.count(name) || declared.count(name.substr(0, name.find_last_not_of("0123456789") + 1))) operand = own_register(name);
        else if (scalars.count(name)) operand = scalars[name];
        else if (symbols.count(name)) operand = symbols[name];
        else if (name[0] == '%') refuse("the register " + name);
        else jumps.emplace_back(program.steps.size(), step.operands.size(), function + " " + name);
        if (accept("+")) operand.offset += read_number();
        return operand;
    }

    void read_instruction(std::string name, Step step) {
        const auto is = [&](const char* start) { return name.rfind(start, 0) == 0; };
        while (!accept(";")) {
            const bool is_first = step.operands.empty(), is_vector = accept("{"), is_address = accept("[");
            if (is_address && scalars.count(peek())) name = "mov.b64";
            step.operands.push_back(read_operand(step));
            if (is_address) expect("]");
            if (is_first && is("shfl")) step.operands.push_back(accept("|") ? read_operand(step) : Operand{DISCARD});
            if (is_vector) {
                for (step.count = 1; accept(","); step.count++) step.operands.push_back(read_operand(step));
                expect("}");
                if (is("mov.")) name.replace(0, 3, is_first ? "unpack" : "pack");
            }
            if (peek() != ";") expect(",");
        }
        add(name, std::move(step));
    }

    // call (result), function, (arguments);
    void read_call(Operand guard) {
        const auto read_list = [&] {
            std::vector<Operand> list;
            if (accept("(")) while (!accept(")")) accept(","), list.push_back(read_operand({}));
            accept(",");
            return list;
        };
        const std::vector<Operand> results = read_list();
        const std::string& callee = next();
        accept(",");
        const std::vector<Operand> arguments = read_list();
        expect(";");
        if (!signatures.count(callee)) refuse("a call of " + callee);
        const Signature& signature = signatures[callee];
        for (size_t i = 0; i < arguments.size(); i++) add("mov.b64", guard, {signature.parameters.at(i), arguments[i]});
        add("mov.b64", guard, {signature.return_step, {ZERO, program.steps.size() + 2}});
        jumps.emplace_back(program.steps.size(), 0, callee);
        add("bra", guard, {Operand{}});
        for (size_t i = 0; i < results.size(); i++) add("mov.b64", guard, {results[i], signature.results.at(i)});
    }

    void add_return(Operand guard) {
        if (function == program.name) add("exit", guard, {});
        else add("bra", guard, {signatures[function].return_step});
    }

    void add(const std::string& name, Operand guard, std::vector<Operand> operands) {
        Step step;
        step.guard = guard, step.operands = std::move(operands);
        add(name, std::move(step));
    }

    void add(const std::string& name, Step step) {
        step.place = place, step.ptx_line = tokens[at - 1].line;
        if (!decode(name, step)) refuse("the instruction " + name);
        if (std::exchange(starts_stretch, step.action == MOVING_ACTIONS.at("bra") || name == "exit")) {
            step.stretch = program.stretch_lines.size();
            program.stretch_lines.push_back(step.ptx_line);
        }
        program.steps.push_back(std::move(step));
    }

    static std::map<std::string, Operand> special_registers() {
        std::map<std::string, Operand> names = {{"_", {DISCARD}}, {"%laneid", {LANE}}, {"WARP_SZ", {ZERO, LANES}}};
        for (auto [name, first] : {std::pair("%tid", THREAD), {"%ctaid", BLOCK}, {"%ntid", BLOCK_SIZE}, {"%nctaid", GRID_SIZE}}) {
            for (unsigned axis = 0; axis < 3; axis++) names[text("%s.%c", name, 'x' + axis)] = {first + axis};
        }
        return names;
    }

    const std::vector<Token> tokens;
    size_t at = 0;
    Program& program;
    std::string function;
    uint16_t place = 0;
    bool starts_stretch = true;

    // The names of registers and labels start with their function's.
    std::map<std::string, unsigned> registers;
    std::map<std::string, Bits> labels;
    std::set<std::string> declared;
    std::map<std::string, Operand> scalars, symbols = special_registers();
    std::map<std::string, Signature> signatures;
    // The step and the operand that each use of a label will fill.
    std::vector<std::tuple<size_t, size_t, std::string>> jumps;
    // By file, line and caller; and by file, line and column.
    std::map<std::array<int, 3>, uint16_t> places, latest_places;
};

}  // namespace

void read_program(const char* source, Program& program) { Parser(source, program).read_module(); }

}  // namespace emulator::ptx
