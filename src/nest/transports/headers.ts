export { HEADER_STYLES, type HeaderStyle } from './response/headers.js';
