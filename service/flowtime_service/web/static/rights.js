// What the token may do, so that the page offers nothing else. The service checks it all the same.

let caller = { name: null, role: "read", group: null };

export const setCaller = (known) => (caller = known);

export const isAdmin = () => caller.role === "admin";

export const maySubmit = () => caller.role !== "read";

export const mayChange = ({ group }) => isAdmin() || (maySubmit() && group === caller.group);
